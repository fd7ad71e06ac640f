"""The rules that find mistakes, in one pair or across all of them."""
