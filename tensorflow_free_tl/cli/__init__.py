"""The tftl command."""
