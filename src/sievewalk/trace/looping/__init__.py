"""Python's loops as loops of the graph.

`bytecode` puts a hook at the head of each loop, and `hooks` decides there whether to roll it. If so, `turn` puts
placeholders wherever the loop changes something, and the function runs on. Each path then either comes back to the
head, which gives the next state, or leaves the loop, which gives a result in terms of the last state. `closing`
joins the two. So `break`, `continue`, `else`, `return` and `raise` need no rules of their own.
"""
