"""Knowledge graphs: names, facts, values, their index, and which facts to hold out."""
