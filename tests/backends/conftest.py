from tests.backends.namespaces import hosts

__all__ = ["hosts"]
