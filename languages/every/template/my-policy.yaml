# Copy this beside the .wasm. Once it decides as it should, change the mode to enforce.
mode: monitor
settings:
  label: team
