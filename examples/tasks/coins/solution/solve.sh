#!/bin/bash
echo 1 5 18 25 >/app/coins.txt
