"""The toolkit family of causes."""
