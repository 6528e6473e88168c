"""The pieces of loop nests that all targets' schedules share: values, orders and combiners."""
