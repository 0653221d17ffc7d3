"""The questions of an incident beyond `why` and `impact`. They run none of the app's code."""
