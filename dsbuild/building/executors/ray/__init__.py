"""Workers as Ray tasks. Ray itself is imported only when there is work for it."""
