# Replace the broker's address and the experiment with your own. Passwords belong in the Secret "olos".
apiVersion: v1
kind: ConfigMap
metadata:
  name: olos
  labels:
    app.kubernetes.io/name: olos
data:
  olos.toml: |
    [kafka]
    bootstrap_servers = "kafka:9092"
    group = "olos"
    input_topic = "observations"
    output_topic = "estimates"

    [[experiments]]
    name = "coupon"
    treatment = "offer"
    control = "none"
    arms = ["coupon"]
    numeric = ["visits", "basket"]
    outcomes = [{ field = "purchase", type = "binary" }]
