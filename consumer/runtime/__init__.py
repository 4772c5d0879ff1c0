"""The worker: the loop that joins the Kafka clients, the state topic, processing and reporting."""
