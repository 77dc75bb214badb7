"""What people look at: the page, and the plots of the `cluster` command."""
