"""Reads a shell line into the commands that it would start.

    words.py       one word: its value once quotes are removed, or why that can't be known
    statements.py  a line as simple commands, with a short cut for the plainest lines
    tree.py        the same for any line, from tree-sitter's tree
    wrappers.py    the commands that a command starts in turn
    trail.py       the folders that a command may run in, after each `cd`
    reader.py      all of these together

Syntax is allow-listed. Anything else leaves a *doubt*, a short phrase that names what wasn't understood.
Reading goes on past a doubt, so that a rule can still deny what can be seen.
"""
