. /share/raid.sh
survives_a_server 5 3
