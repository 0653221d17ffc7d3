"""Example applications, written as a user would write them."""
