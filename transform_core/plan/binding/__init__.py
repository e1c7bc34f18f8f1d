"""Binding: from sqlglot's tree for a query to a plan, with every name resolved and every expression typed."""
