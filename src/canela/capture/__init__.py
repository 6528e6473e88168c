"""Records everything that a traced function reads from outside itself, and every effect it has.

The function's bytecode is rewritten so that each operation on a Python object goes through a
hook (`rewriting`). The objects themselves are the user's own, never proxies, so `is`, `type` and
`match` keep their meaning, and no source text is needed. The hooks (`scopes`, `attributes`,
`items`, `operators`, `calls`) tell a `Recorder` what was read. It writes the fetches and guards
of a straight-line dispatcher (`script`), to which `results` adds the effects and the return value.
"""
