"""The source of the generated nets. ../generate.py writes them."""
