"""The pure tensor graph that every front end builds."""
