"""What `import fedrobust` offers."""
