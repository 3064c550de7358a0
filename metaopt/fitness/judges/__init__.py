"""Models as judges: asking one for a structured reply, and scoring an answer with a panel."""
