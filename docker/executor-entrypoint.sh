#!/bin/bash
# Starts a Spark executor from the environment variables that a driver sets in its Kubernetes pod.
# pip's pyspark has the jars, but not the entry point of Spark's own image.
set -euo pipefail

if [ "${1:-}" != executor ]; then
    exec "$@"
fi

SPARK_HOME=$(python3 -c 'from importlib.util import find_spec; print(find_spec("pyspark").submodule_search_locations[0])')
export SPARK_HOME

# The driver passes one JVM option in each of SPARK_JAVA_OPT_0, SPARK_JAVA_OPT_1, and so on.
jvm_options=()
for ((index = 0; ; index++)); do
    variable_name=SPARK_JAVA_OPT_$index
    [ -v "$variable_name" ] || break
    jvm_options+=("${!variable_name}")
done

exec "${JAVA_HOME:+$JAVA_HOME/bin/}java" "${jvm_options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" \
    -cp "${SPARK_CONF_DIR:+$SPARK_CONF_DIR:}${SPARK_CLASSPATH:+$SPARK_CLASSPATH:}$SPARK_HOME/jars/*" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
    --executor-id "$SPARK_EXECUTOR_ID" --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP" \
    --cores "$SPARK_EXECUTOR_CORES" --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID"
