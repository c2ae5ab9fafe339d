"""The settings that stop goldrun's dependencies from calling home, here and on devices."""

#: These are set for every process that goldrun starts, on any device.
RUNTIMES_SILENT = {
    "DO_NOT_TRACK": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

#: These are set on the host.
ALL_SILENT = RUNTIMES_SILENT | {
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
