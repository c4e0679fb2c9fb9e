"""The MetaSchedule rules, postprocessors, mutators and design spaces."""
