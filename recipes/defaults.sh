# shellcheck shell=bash disable=SC2034
# Sourced by the recipes that call fairseq-train. It sets PRECISION, unless that is set, and the
# arrays plugin_flags, training_flags and fine_tuning_flags, to the defaults of `trunsum train`.
export PYTHONWARNINGS=ignore::FutureWarning # importing fairseq triggers these

plugin_flags=() training_flags=() fine_tuning_flags=()
assignments=$(trunsum recipe defaults ${PRECISION:+"--precision=$PRECISION"} ${device:+"$device"})
eval "$assignments"
