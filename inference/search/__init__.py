"""Finding the way about a posterior that has no closed form: its coordinates, its peaks, and a density like it.

Nothing here changes what a chain samples. It only sets how fast the chain is, and which peaks it knows of.
"""
