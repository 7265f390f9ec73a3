apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: betastream-consumer
spec:
  scaleTargetRef: {name: betastream-consumer}
  minReplicaCount: 1  # the metrics and the alerts come from the consumers
  maxReplicaCount: 8
  triggers:
    # The group is named after the namespace, and its commits mirror the offsets in Redis.
    - type: kafka
      metadata:
        bootstrapServersFromEnv: BETASTREAM_KAFKA
        consumerGroupFromEnv: BETASTREAM_NAMESPACE
        offsetResetPolicy: earliest
        # For each replica. The mirror trails by a second or two, which must not look like lag.
        lagThreshold: "500000"
