"""What a Python function depends on, and what it changes. Each part imports only from those above.

A run is traced to learn which code it executes. Before any of that code runs, the names that it can
load are followed from the function, its arguments and its globals, and what they lead to is noted.
That snapshot becomes guards. Checked right after the run, they say whether it changed anything;
checked before a later call, whether that call would do the same.

bytecode  the names that a code object uses
trust     which modules, types and C functions hold no state, and which reach outside
causes    why a call was not a replay, and where in the program
nodes     the record of one object
values    what is known of particular types
walk      follows names from object to object
snapshot  notes the state that each kind of object holds
lookups   finds the attributes that code uses without naming them
guards    the snapshot in a form that is quick to check
effects   what differs from the snapshot, and how to put it back
writes    which of those differences this thread made
observer  traces a run, and feeds the snapshot
indexing  finds the sizes that a run uses as indices
"""
