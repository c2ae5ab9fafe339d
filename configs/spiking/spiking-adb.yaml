# The C step on an Android phone. With several phones, add its `serial`. Set ANDROID_NDK_HOME for the compiler.
name: spiking-android
app:
  kind: native
  target: c
  sources: step.c
devices:
  phone:
    kind: adb
    recover: adb reboot && adb wait-for-device
inputs:
  potential: float32 [N, 1]
  weights: float32 [N, N]
  spikes: bool [N, 1]
  leak: {dtype: float32, value: 0.9}
  threshold: {dtype: float32, value: 1}
golden:
  kind: command
  run: ["{python}", reference.py]
sweep:
  dims.N: [256, 1024]
  app.fma: [false, true]
