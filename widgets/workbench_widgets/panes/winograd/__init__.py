"""The Winograd view: variants of a Winograd convolution, and what each costs."""
