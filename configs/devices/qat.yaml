# Intel QuickAssist through QAT_Engine. See docs/qat.md.
# Not tried on a device. The service needs the drop-in qat.conf.
version: 1
providers:
  - name: qat
    type: openssl
    engine: qatengine              # or `provider: qatprovider`
    options:
      # A build that also has QAT_SW would otherwise compute on the processor.
      # Remove this line if yours does not know the command.
      SW_ALGO_BITMAP: "0"
    profile: qat
    counters:
      # debugfs is root's, so p11accel-counters.service copies the files here: see docs/devices.md.
      path: /run/p11accel-counters/counters
      lag: 1s
  - name: cpu
    type: cpu
