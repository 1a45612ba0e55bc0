"""One module per command, each defining `command` and importing the library only when it runs."""
