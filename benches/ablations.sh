#!/usr/bin/env bash
# The comparisons of the paper's Figure 2, on the data of ns2d-quick with the paper's blocks, in the working directory.
# Every model gets 2 minutes on one core, two at a time. Usage: benches/ablations.sh [BINARY]
set -efuo pipefail
binary=${1:-latentpde}

two_stages="--set autoencoder.train.minutes=0.5 --set propagator.train.minutes=1.5"
"$binary" generate ns2d-quick
common=(
  device=cpu threads=1 autoencoder.{means=false,latent_channels=8,encoder.blocks=1,{encoder,decoder}.widths=[64]}
  autoencoder.train.{batch=16,learning_rate=2e-3} propagator.{block=paper,dilations=[1\,1],modes=4}
  propagator.train.{unroll=2,large_scales=0,learning_rate=3e-3,muon_learning_rate=0.015}
)
mapfile -t sets < <(printf -- '--set=%s\n' "${common[@]}")
sed "s/ns2d-quick/& ${sets[*]}/" <<JOBS | xargs -P 2 -L 1 "$binary" > /dev/null
run ns2d-quick --set run=runs/base $two_stages --set autoencoder.variant=base
run ns2d-quick --set run=runs/coarse-attn $two_stages --set autoencoder.variant=coarse-attn
run ns2d-quick --set run=runs/full-fourier $two_stages --set autoencoder.variant=full-fourier
run ns2d-quick --set run=runs/res $two_stages --set autoencoder.variant=res
run ns2d-quick --set run=runs/combined --set propagator.train.minutes=2 --set strategy=combined
run ns2d-quick --set run=runs/autoregressive --set propagator.train.minutes=2 --set strategy=autoregressive
run ns2d-quick --set run=runs/unroll-1 $two_stages --set propagator.train.unroll=1
run ns2d-quick --set run=runs/unroll-4 $two_stages --set propagator.train.unroll=4
run ns2d-quick --set run=runs/pushforward-4 $two_stages --set propagator.train.unroll=4 --set propagator.train.pushforward=true
bench-fno ns2d-quick --set run=runs/fno-32 --set fno.train.minutes=2
bench-fno ns2d-quick --set run=runs/fno-64 --set fno.train.minutes=2 --set fno.width=64 --set fno.modes=16
bench-resnet ns2d-quick --set run=runs/dilated --set resnet.train.minutes=2
JOBS

"$binary" compare runs/{base,coarse-attn,full-fourier,res,combined,autoregressive,unroll-1,unroll-4,pushforward-4,fno-32,fno-64,dilated}
