"""The first process of every sandbox. Standard library only, with few imports: it starts twice a trial."""
