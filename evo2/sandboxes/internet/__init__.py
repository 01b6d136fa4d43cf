"""The internet for a task that asks for it: an HTTP proxy on the host, which a sandbox reaches through its pipes."""
