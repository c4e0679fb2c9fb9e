"""The evaluator that checks are made against. It shares nothing with lowering."""
