#!/usr/bin/env bash
# The comparisons of the paper's Figure 2, on the data and networks of ns2d-quick, in the working directory.
# Every model gets 2 minutes on one core, two at a time. Usage: benches/ablations.sh [BINARY]
set -euo pipefail
binary=${1:-latentpde}

two_stages="--set autoencoder.train.minutes=0.5 --set propagator.train.minutes=1.5"
"$binary" generate ns2d-quick
xargs -P 2 -L 1 "$binary" --set device=cpu --set threads=1 > /dev/null <<JOBS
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
