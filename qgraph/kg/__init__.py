"""Knowledge graphs: names, facts, their index, and readers of users' files."""
