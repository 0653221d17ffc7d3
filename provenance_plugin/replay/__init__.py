"""Running an app's steps again. The modules here are the formats that its three parts share."""
