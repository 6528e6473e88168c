"""Records everything that a traced function reads from outside itself, and every effect it has.

The function's bytecode is rewritten so that each operation on a Python object goes through a
hook (`bytecode`). The objects themselves are the user's own, never proxies, so `is`, `type` and
`match` keep their meaning, and no source text is needed. The `hooks` tell a `Recorder` what was
read. It writes the fetches and guards of a straight-line function, to which `dispatcher` adds the
effects and the return value. `staging` turns loops and branches into those of the graph.
"""
