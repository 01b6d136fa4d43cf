"""From the words of a reply to a changed harness."""
