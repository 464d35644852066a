"""What recipe=best shares between the methods: a small network, and windows by probability."""
