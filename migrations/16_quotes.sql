-- Adds the obstacles too_small, price and refused.

alter type obstacle_kind add value 'too_small';
alter type obstacle_kind add value 'price';
alter type obstacle_kind add value 'refused';
alter type expiry_cause add value 'too_small' before 'no_obstacle';
alter type expiry_cause add value 'price' before 'no_obstacle';
alter type expiry_cause add value 'refused' before 'no_obstacle';
