"""Runs untrusted code in bubblewrap, on Linux.

sandbox    Queues calls, gives each a thread and a folder, and words the result.
folders    Which folders are kept, and for how long.
folder     One folder: a size-limited tmpfs that has no name on the host.
bubblewrap Starts bubblewrap, never as root.
view       What a call sees of the host's files.
seccomp    The system calls that it may not make.
job        One call, watched from its start to the end of its last process.
memory     What its processes use.

Only the first two run on the event loop. The rest block, in the call's own thread.
"""
