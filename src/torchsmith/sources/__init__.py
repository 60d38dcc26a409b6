"""Git checkouts, source archives and patch sets."""
