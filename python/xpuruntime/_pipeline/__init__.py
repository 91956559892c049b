"""The parts of `Pipeline`. Each imports only from those above it.

stage   how a function or a model is called with a batch
nest    takes the arrays out of a batch, and puts others in their places
arrays  what those arrays become on their way in, between stages and on their way out
run     one pass over a source
"""
