"""Reading the number, the choice or the phrase that a reply gives as its answer."""
