# Embr Corp is fictional, and so is everything here.
Embr Corp:
  number of departments: 7
  number of employees: 342
  number of engineers: 126
  number of managers: 38
  number of interns: 14
  number of offices: 4
  number of warehouses: 3
  number of factories: 2
  number of products: 23
  number of customers: 1850
  number of suppliers: 64
  number of patents: 31
  number of board members: 9
  number of delivery vans: 18
  number of meeting rooms: 26
  number of parking spaces: 210
  number of servers: 96
  number of laptops: 415
  founding year: 2009
  annual revenue in dollars: 48000000
  annual costs in dollars: 41500000
  marketing budget in dollars: 1200000
  research budget in dollars: 5400000
  average salary in dollars: 72000
  monthly rent in dollars: 35000
  share price in dollars: 42.5
  vacation days per employee: 28
  working hours per week: 36
  CEO: Marisol Tenbrook
  founder: Idris Halvorne
  headquarters city: Lisbon
  best-selling product: the Kindling heat pump
  motto: Warmth without waste
