"""The same requests and responses, sent directly and through each proxy."""
