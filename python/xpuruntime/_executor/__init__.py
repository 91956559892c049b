"""The parts of `GraphExecutor`. Each imports only from those above it.

tree       takes nested values apart, and puts them together again
options    the settings, and which argument has which role
call       one call's arguments, and the key that makes calls alike
cuts       where the real items lie in a padded result
storage    the memory that graphs take their inputs from and leave their outputs in
inputs     copies arguments in and out
results    rebuilds what the function returned
plain      calls the function itself
capture    runs code inside a capture
training   backward passes, and what else autograd needs of a replay
recording  one captured graph
contest    times a graph against one with branches
survey     for which other lengths the function would do the same
padding    tests whether padding changes a result
budget     how often it is worth trying to capture
journal    why calls were not replays
exact      the axes that have turned out not to bear padding
table      an executor's graphs, and when they go
reasons    the words for why a call has no graph
attempt    one try at making a graph of a call
cache      the choice between replaying, capturing and calling
"""
