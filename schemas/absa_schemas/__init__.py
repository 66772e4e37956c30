"""The data contracts: table schemas, the label format and the validation suites.

Importing this package disables the telemetry of the dependencies, so `absa_models` and `absa_jobs` import it first.
"""

from absa_schemas.telemetry import disable_telemetry

disable_telemetry()
