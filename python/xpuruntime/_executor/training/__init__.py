"""Graphed calls under PyTorch's autograd. Import it only once PyTorch is imported.

A function may make backward passes itself, as a whole training step does. Those are part of its
graph, and a replay sets `grad` afterwards. Or its results need a backward pass later. That is a
graph of its own, behind one node of autograd's, and the forward graph's memory is reserved for it.

Each part imports only from those above it.

usage      how the program differentiates a function's results, which plain calls show
roots      the results through which a backward pass can enter a call
tensors    finds a call's tensors for those of the capture, and copies gradients out
effects    what a replay must repeat of `grad` and of tensors' versions
backward   the graphs of the backward passes
recompute  runs the function again, for a backward pass that no graph can serve
node       the node that stands for a replay in autograd's graph
planner    works out what that node needs
attempt    autograd's side of one try at making a graph
"""
