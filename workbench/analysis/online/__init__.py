"""The algebra of online reductions: how a sum must be corrected when a value that its terms use moves on."""
