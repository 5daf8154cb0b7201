name: android-classic
extends: android
description: An app that uses the Interpreter API and its classic GPU delegate, back to TFLite 2.14.
litert: {classic: true}
