"""What later releases must keep: the public interface, and the stored formats."""
